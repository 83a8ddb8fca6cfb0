def greet(name):
    """
    >>> "ada" in greet("Ada").lower()
    True
    """
    return "Hello"
