# Compiles PaddleOCR's recogniser, and a C program that reads a line of text with it.
# `make run` fetches the model, draws a line and reads it. The program then needs no Python.
PYTHON ?= python
OUT ?= out
MODEL ?= $(OUT)/ocr-recogniser.onnx
TEXT ?= Drupe compiles models to C
CFLAGS ?= -O2 -Wall

$(OUT)/read_line: read_line.c $(OUT)/characters.inc $(OUT)/ocr/libocr.a
	$(CC) $(CFLAGS) -I$(OUT) -I$(OUT)/ocr $< $(OUT)/ocr/libocr.a -lm -pthread -o $@

$(OUT)/ocr/libocr.a: $(MODEL)
	$(PYTHON) -m drupe compile $< --out $(@D) --name ocr --input x=1x3x48x16..100000
	$(MAKE) -s -C $(@D)

$(OUT)/characters.inc: $(MODEL)
	$(PYTHON) prepare.py characters $< $@

$(OUT)/ocr-recogniser.onnx:
	$(PYTHON) ../../scripts/models/fetch.py $(OUT) ocr-recogniser

run: $(OUT)/read_line
	$(PYTHON) prepare.py draw '$(TEXT)' $(OUT)/line.pgm
	$< $(OUT)/line.pgm

.PHONY: run
