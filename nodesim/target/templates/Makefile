# make check: replay the test vectors on this machine.   make firmware.a: build for the node.
CFLAGS = $c_flags -Os
CORE = $core_flags
HEADERS = firmware.h arithmetic.h

.PHONY: check
check: firmware.c state.c check.c vectors.h $$(HEADERS)
	$$(CC) $$(CFLAGS) firmware.c state.c check.c -lm -o check-vectors
	./check-vectors

firmware.a: firmware.c state.c $$(HEADERS)
	$compiler $$(CORE) $$(CFLAGS) -ffunction-sections -fdata-sections -c firmware.c state.c
	$compiler-ar rcs $$@ firmware.o state.o
