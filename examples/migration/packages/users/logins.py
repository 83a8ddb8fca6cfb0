import logging


def locked_out(user):
    logging.warn("%s is locked out", user)
