def standalone_subject(text):
    return None
