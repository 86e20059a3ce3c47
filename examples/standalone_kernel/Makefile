# Builds a program on one generated kernel, with no Drupe library. Try `make run`, or
# `make run KERNEL=f32_gemm_6x64_avx512,unroll=2`.
KERNEL ?= f32_gemm_6x16_avx2
DRUPE ?= drupe
OUT ?= out
CFLAGS ?= -O2 -Wall -Wextra

SPEC := $(KERNEL),epilogue=bias+clip,name=dense

$(OUT)/layer: layer.c $(OUT)/dense.S
	$(CC) $(CFLAGS) -I$(OUT) $^ -o $@

$(OUT)/dense.S: $(OUT)/spec
	$(DRUPE) gen --kernel $(SPEC) --out $(OUT)

# This file changes only when SPEC does, so the kernel is emitted again only then.
$(OUT)/spec: FORCE
	@mkdir -p $(OUT) && echo $(SPEC) | cmp -s - $@ || echo $(SPEC) > $@

run: $(OUT)/layer
	$<

clean:
	rm -f $(addprefix $(OUT)/,layer dense.S dense.h spec)

.PHONY: run clean FORCE
