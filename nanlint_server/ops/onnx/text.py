"""Ops on strings and encoded images."""

from nanlint_server.ops.registry import define

# What they give depends on the library that a runtime was built with.
define("ImageDecoder", choices={"pixel_format": ("RGB", "BGR", "Grayscale")}, foldable=lambda op: False)
define("RegexFullMatch", foldable=lambda op: False)

define("StringNormalizer", choices={"case_change_action": ("LOWER", "UPPER", "NONE")})
define("TfIdfVectorizer", choices={"mode": ("TF", "IDF", "TFIDF")})
