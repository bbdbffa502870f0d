/* The traces of examples/traces, in the order of their names, and the bytes that they use. */
#pragma once

#include <stdint.h>

#define SHIPPED(name, peak)                                                                        \
    { name, TRACES_DIR "/" name ".csv.xz", peak }
#define SHIPPED_JOINT_PEAK 19625866672

static const struct {
    const char *name, *path;
    uint64_t peak;
} shipped[] = {
    SHIPPED("bert_infer", 2223291632),     SHIPPED("gpt2_medium_checkpoint_train", 11229310472),
    SHIPPED("gpt2_train", 12552955664),    SHIPPED("llm_generate", 2984376072),
    SHIPPED("resnet50_train", 8536673936),
};
