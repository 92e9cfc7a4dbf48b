MEASURES = {}
def measure(*a): raise NotImplementedError
