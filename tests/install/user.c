/* A program from outside the project. */
#include <gpucache.h>
#include <stdio.h>

int main(void) {
    gpucache_pool *pool;
    void *block;
    if (gpucache_pool_open(&pool, "host", NULL) || gpucache_pool_alloc(pool, &block, 1, NULL)) {
        fprintf(stderr, "%s\n", gpucache_last_error());
        return 1;
    }
    return gpucache_pool_free(pool, block, NULL) || gpucache_pool_close(pool);
}
