def size(response):
    return len(response.split())
