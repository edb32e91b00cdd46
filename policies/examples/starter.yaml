# Understudy's policy. `understudy check` validates it, and `understudy serve` follows your edits.
upstreams:
  openrouter:
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY

routes:
  # An application chooses this route with "model": "default". Have one route per call site.
  default:
    primary: google/gemini-3.7-flash
    # These model ids choose it too, so that only the application's base URL has to change.
    match: [google/gemini-3.7-flash]
    # Raced when the primary is slow, and tried when it fails or says nothing. Pick another lab.
    fallback: [anthropic/claude-haiku-4.5]

    # For JSON answers: what must be there for an answer not to count as empty.
    # answer: {requires: recommendations}

    # Keep sanitized samples, and replay them on a candidate where no user sees it.
    # shadow: {candidates: [openai/gpt-5.4-mini], max_usd_per_day: 2}
