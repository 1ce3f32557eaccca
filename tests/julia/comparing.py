"""Compare plain Python values that may hold cycles, long chains and NaN."""


def difference(got, want):
    """Where `got` first differs from `want`, or None."""
    pending, seen = [(got, want, "")], {}
    while pending:
        a, b, path = pending.pop()
        if (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = a, b
        a, b = (each.toarray().tolist() if hasattr(each, "toarray") else each for each in (a, b))
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            pending += [(a[key], b[key], f"{path[-200:]}/{key}") for key in b]
        elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            pending += [(*pair, f"{path[-200:]}/{k}") for k, pair in enumerate(zip(a, b))]
        elif isinstance(a, dict | list) or (a != b and repr(a) != repr(b)):
            return f"{path}: {_outline(a)} is not {_outline(b)}"
    return None


def _outline(value):
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return f"a dict of {list(value)}" if isinstance(value, dict) else repr(value)
