"""Watches live traffic: raises alerts, walks rollouts, and rolls back what does harm."""
