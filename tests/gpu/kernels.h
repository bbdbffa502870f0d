/* Kernels for tests. They run on a GPU and on the simulator alike. Each launch returns at once,
 * needs its stream's device to be current, and can be captured into a graph. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Call this once for each device before the first gate. CUDA loads a kernel at its first launch,
 * and loading can wait for running kernels, which a closed gate would turn into a deadlock. */
cudaError_t kernels_load(void);

/* A word of host memory, at first 0, that kernels on any device can reach. It serves as a counter
 * or as a gate. Make and free words outside captures, and while no gate is closed. */
cudaError_t kernel_word_new(uint32_t **word);
cudaError_t kernel_word_free(uint32_t *word);
uint32_t kernel_word_read(const uint32_t *word);

/* Repeats the four bytes of `pattern` over a block. A `stride` of 0 covers every byte; any other
 * covers 256 bytes in each `stride`, and the last 256, which keeps a big block fast and sparse. */
cudaError_t kernel_fill(void *block, size_t size, size_t stride, uint32_t pattern,
                        cudaStream_t stream);
/* Adds to the word `mismatches` the number of 256-byte chunks that differ from such a fill.
 * On a GPU, checks that fail at the same moment may undercount, but never down to 0. */
cudaError_t kernel_check(const void *block, size_t size, size_t stride, uint32_t pattern,
                         uint32_t *mismatches, cudaStream_t stream);

cudaError_t kernel_delay(unsigned ms, cudaStream_t stream);
/* Keeps raising the word for that long, which shows from outside whether it still runs. */
cudaError_t kernel_pulse(uint32_t *word, unsigned ms, cudaStream_t stream);

/* Holds the stream until the word `gate` is opened, or for `timeout_ms` at most. */
cudaError_t kernel_gate(uint32_t *gate, unsigned timeout_ms, cudaStream_t stream);
/* Returns false if the timeout had already let the stream go. */
bool kernel_gate_open(uint32_t *gate);
/* Readies a gate for another use, once its kernels have finished. */
void kernel_gate_close(uint32_t *gate);

#ifdef __cplusplus
}
#endif
