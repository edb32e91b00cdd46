def other_spellings(number): return []
