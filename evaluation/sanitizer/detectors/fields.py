from evaluation.sanitizer.findings import Finding, Kind
class Fields:
    def __init__(self, keys): self._keys = set(keys)
    def read(self, place, text): return read_declared(text) if place.key in self._keys else None
def read_declared(text, any_case=False): return Finding(0, len(text), Kind.OTHER) if text else None
