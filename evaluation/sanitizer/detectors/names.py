def words_of_name(text, start, end): return []
