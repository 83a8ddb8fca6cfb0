import unittest

from src.slug import slugify


class Slugify(unittest.TestCase):
    def test_joins_words(self):
        self.assertEqual(slugify("Hello World"), "hello-world")

    def test_drops_punctuation(self):
        self.assertEqual(slugify("Ready? Go!"), "ready-go")
