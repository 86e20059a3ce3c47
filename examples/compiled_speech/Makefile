# Compiles a Piper voice, and a C program that speaks phonemes with it.
# `make run` fetches the voice, and writes out/speech.wav. The program then needs no Python.
PYTHON ?= python
OUT ?= out
MODEL ?= $(OUT)/voice.onnx
PHONEMES ?= dɹˈuːp kəmpˈaɪlz mˈɑːdəlz tə sˈiː. ðɪs vˈɔɪs nˈiːdz nˈoʊ pˈaɪθɑːn.
CFLAGS ?= -O2 -Wall

$(OUT)/speak: speak.c $(OUT)/settings.h $(OUT)/voice/libvoice.a
	$(CC) $(CFLAGS) -I$(OUT) -I$(OUT)/voice $< $(OUT)/voice/libvoice.a -lm -pthread -o $@

$(OUT)/voice/libvoice.a: $(MODEL)
	$(PYTHON) -m drupe compile $< --out $(@D) --name voice --input input=1x5..1000
	$(MAKE) -s -C $(@D)

$(OUT)/settings.h: $(MODEL)
	$(PYTHON) prepare.py settings $<.json $@

$(OUT)/voice.onnx:
	$(PYTHON) prepare.py fetch en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx $@

run: $(OUT)/speak
	echo '$(PHONEMES)' | $< $(OUT)/speech.wav

.PHONY: run
