/* The devices' memory, as all processes see it: who has allocated and who has imported what. */
#pragma once

#include "node.h"

/* False if the device has no room. */
bool vram_reserve(int physical, uint64_t bytes, uint64_t capacity, struct ref *allocation);
/* The owner lets go. True if a live importer still keeps the memory taken. */
bool vram_free(struct ref allocation);
/* False if the owner has freed the allocation or is dead. */
bool vram_import(struct ref allocation, struct ref *import);
void vram_close(struct ref allocation, struct ref import);
/* From now on the memory is taken just while some process has its file open or mapped by way of
 * vram_hold(), and the owner counts for nothing. */
void vram_disown(struct ref allocation);
/* This process has no handle or mapping of disowned memory any more. */
void vram_let_go(struct ref allocation);
/* Whether the process that made the allocation still has it. */
bool vram_is_makers(const struct snapshot *allocation);
/* Makes an open file keep the memory taken, through every copy and mapping of that descriptor. */
bool vram_hold(int fd);
/* First gives back whatever only the dead were holding. */
uint64_t vram_used(int physical);
