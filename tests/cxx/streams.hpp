/* Streams for the C++ tests that use a device. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/cxx/support.hpp"
#include "tests/gpu/kernels.h"

/* A stream whose work cannot finish between hold() and finish(). */
class held_stream {
  public:
    held_stream() {
        CHECK_EQ(kernels_load(), cudaSuccess);
        CHECK_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
        CHECK_EQ(kernel_word_new(&gate_), cudaSuccess);
    }
    held_stream(const held_stream &) = delete;
    held_stream &operator=(const held_stream &) = delete;
    ~held_stream() {
        CHECK_EQ(cudaStreamDestroy(stream_), cudaSuccess);
        CHECK_EQ(kernel_word_free(gate_), cudaSuccess);
    }

    cudaStream_t get() const {
        return stream_;
    }
    void hold() {
        kernel_gate_close(gate_);
        CHECK_EQ(kernel_gate(gate_, 20000, stream_), cudaSuccess);
    }
    /* Fails the test if something waited for the stream meanwhile. */
    void finish() {
        CU_ASSERT(kernel_gate_open(gate_));
        CHECK_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
    }

  private:
    cudaStream_t stream_ = nullptr;
    uint32_t *gate_ = nullptr;
};
