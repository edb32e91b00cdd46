NAMES_THAT_ARE_WORDS = frozenset({"will", "mark"})
