"""Ops on strings and encoded images."""

from nanlint_server.ops.registry import define

# What they give depends on the library that a runtime was built with.
define("ImageDecoder", foldable=lambda op: False)
define("RegexFullMatch", foldable=lambda op: False)
