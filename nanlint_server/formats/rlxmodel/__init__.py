"""The text in which RLX stores models. Its ops, their lowering and its fixes are those of `formats.rlx`."""
