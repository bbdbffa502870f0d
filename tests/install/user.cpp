// A program from outside the project.
#include <gpucache.hpp>

int main() {
    const gpucache::pool pool("host");
    const gpucache::buffer<int> numbers(pool, 3);
    return pool.stats().requested != 3 * sizeof(int);
}
