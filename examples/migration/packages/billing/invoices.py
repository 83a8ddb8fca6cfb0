import logging


def overdue(invoice):
    logging.warn("invoice %s is overdue", invoice)
