import logging


def no_results(query):
    logging.warn("nothing matches %r", query)
