"""Every stated limit. `docs/limits.md` says what happens past each one."""

TEXT_BYTES = 256 * 2**20
# Protobuf's parser of text takes about 100 bytes of memory for each byte of a weight.
PROTOBUF_TEXT_BYTES = 16 * 2**20
NESTING = 64
RANK = 64
# Calls and subgraphs inside one another, counted together.
CALL_DEPTH = 100
# Nodes visited beyond those written in the file: function bodies per call, loop bodies per round.
EXPANDED_NODES = 500_000
# Elements in one folded value, and multiply-adds in one folded op.
FOLD_ELEMENTS = 2**20
FOLD_WORK = 2**26
# Elements folded in one file, counting only values larger than SMALL_ELEMENTS.
FOLD_TOTAL = 2**25
SMALL_ELEMENTS = 256
FINDINGS = 5_000
SYNTAX_ERRORS = 1_000
# Elements of a sparse tensor that is written out in full.
DENSIFIED_ELEMENTS = 2**27
# Protobuf's own limit on one message. Larger models keep their weights in other files.
BINARY_BYTES = 2**31 - 1
# Bytes in one tensor that an engine makes, and in all the computed tensors alive at once.
TENSOR_BYTES = 2**30
LIVE_BYTES = 2**31
# Rounds of one Loop in a run.
LOOP_ROUNDS = 100_000
# Entries in an editor's outline of one file.
SYMBOLS = 20_000
# Origins of NaN or Inf that are followed through one value.
ORIGINS = 8
# Findings of one rule that come with a path, and the statements listed on one after its culprit.
PATHS = 50
PATH_STEPS = 40
# A proof of half precision takes an axis of open size to be at most this long.
OPEN_AXIS = 2**20
