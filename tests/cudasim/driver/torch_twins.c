#include "torch_twins.h"

#include "copy.h"
#include "twins.h"

#include <stdlib.h>
#include <string.h>

enum { CYCLES_PER_MS = 2000000 };

/* The first arguments of an elementwise kernel. Its operands are the output, then the inputs. */
enum { ARGUMENT_COUNT, ARGUMENT_FUNCTOR, ARGUMENT_OPERANDS };

/* What follows `mark` in the name, or NULL. */
static const char *after(const char *name, const char *mark) {
    const char *found = strstr(name, mark);
    return found ? found + strlen(mark) : NULL;
}

/* 0 for a type that is not known. */
static size_t size_of_mangled(const char *type) {
    static const struct {
        const char *prefix;
        size_t size;
    } types[] = {
        // clang-format off
        {"a", 1}, {"b", 1}, {"h", 1}, {"s", 2}, {"t", 2}, {"f", 4}, {"i", 4}, {"j", 4},
        {"d", 8}, {"l", 8}, {"m", 8}, {"N3c104Half", 2}, {"N3c108BFloat16", 2},
        {"N3c107complexIf", 8}, {"N3c107complexId", 16},
        // clang-format on
    };
    for (size_t i = 0; type && i < sizeof types / sizeof *types; i++)
        if (strncmp(type, types[i].prefix, strlen(types[i].prefix)) == 0)
            return types[i].size;
    return 0;
}

/* Whether each operand is an array with no gaps. */
static bool is_dense_elementwise(const char *name) {
    return strstr(name, "29vectorized_elementwise_kernel") ||
           (strstr(name, "27unrolled_elementwise_kernel") && strstr(name, "TrivialOffset"));
}

/* A fill writes. The others compute nothing, but claim their operands for the order check: a byte
 * for each element, since a name does not always tell the types. */
static bool prepare_elementwise(const char *name, void **arguments, struct work *work) {
    const char *operand_count = after(name, "5arrayIPcLm");
    const int count = *(const int *)arguments[ARGUMENT_COUNT];
    if (!operand_count || count <= 0)
        return false;
    const char *const *operands = arguments[ARGUMENT_OPERANDS];
    const size_t element_size = size_of_mangled(after(name, "11FillFunctorI"));
    if (element_size && !strstr(name, "StoreWithCast")) {
        *work = copy_fill("fill_", operands[0], (size_t)count, arguments[ARGUMENT_FUNCTOR],
                          element_size);
        return true;
    }
    for (size_t i = 0; i < strtoul(operand_count, NULL, 10) && i < WORK_SPANS; i++)
        work->spans[i] = (struct span){
            .address = operands[i], .size = (size_t)count, .use = i ? USE_READ : USE_WRITE};
    return true;
}

bool torch_twin_prepare(const char *name, void **arguments, struct work *work) {
    if (!strstr(name, "_ZN2at"))
        return false;
    if (!strstr(name, "11spin_kernel"))
        return is_dense_elementwise(name) && prepare_elementwise(name, arguments, work);
    work->run = twin_run_delay;
    work->kernel.ms = (uint32_t)(*(const int64_t *)arguments[0] / CYCLES_PER_MS);
    return true;
}
