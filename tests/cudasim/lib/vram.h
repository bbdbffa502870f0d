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
/* First gives back whatever only the dead were holding. */
uint64_t vram_used(int physical);
