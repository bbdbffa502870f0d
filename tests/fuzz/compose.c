#include "tests/fuzz/compose.h"

#include <endian.h>
#include <string.h>

#include "common/bytes.h"
#include "common/macros.h"

enum { PREFIX_BYTES = 4, WILD = 240, FIRST_ANSWER = WIRE__MESSAGE__BODY_WELCOME };

enum { CHOICES = 64, FIRST_REQUESTS = 20 };

void recent_add(struct recent *recent, uint64_t number) {
    recent->numbers[recent->count++ % RECENT_MAX] = number;
}

static uint64_t recall(const struct recent *recent, unsigned choice) {
    return recent->numbers[(recent->count - 1 - choice) % RECENT_MAX];
}

/* ---- Values ---- */

static uint64_t choose_number(const char *name, unsigned choice, const struct hints *hints) {
    static const uint64_t edges[] = {
        1,          255,        0644,       BYTES_MAX,      BYTES_MAX + SEGMENT_UNIT,
        UINT32_MAX, 1ULL << 63, UINT64_MAX, UINT64_MAX - 1, UINT64_MAX - SEGMENT_UNIT + 1};
    static const uint64_t times_ms[] = {0, 30, 3000, UINT64_MAX};
    if (choice >= WILD)
        return edges[choice % LENGTH(edges)];
    if (strstr(name, "size") || strstr(name, "free"))
        return choice % 40 * SEGMENT_UNIT;
    if (strstr(name, "_ms"))
        return times_ms[choice % LENGTH(times_ms)];
    if (strstr(name, "segment"))
        return recall(&hints->segments, choice);
    if (strcmp(name, "id") == 0)
        return recall(&hints->buffers, choice);
    if (strcmp(name, "instance") == 0)
        return hints->instance - choice % 2;
    if (strcmp(name, "transport") == 0)
        return 1U << choice % 5 >> 1;
    if (strcmp(name, "mode") == 0)
        return choice & 066;
    return choice % 4;
}

static const char *choose_text(const char *name, unsigned choice) {
    static const char *const kinds[] = {"client", "user", "group", "cgroup"};
    static const char *const amounts[] = {"", "none", "8MiB", "20MiB", "25%", "75%", "0", "64TiB"};
    static const char *const memories[] = {"", "cuda", "cuda:0", "host", "pinned"};
    static const char *const others[] = {"1", "2", "", "0", "3", "/", "/a", "/a/b", "\x1b%n\xff"};
    if (choice < WILD && strcmp(name, "kind") == 0)
        return kinds[choice % LENGTH(kinds)];
    if (choice < WILD && (strcmp(name, "limit") == 0 || strcmp(name, "reserve") == 0))
        return amounts[choice % LENGTH(amounts)];
    if (choice < WILD && strcmp(name, "memory") == 0)
        return memories[choice % LENGTH(memories)];
    if (choice < WILD && strcmp(name, "cgroup") == 0)
        return "";
    return others[choice % LENGTH(others)];
}

/* ---- Encoding ---- */

static void put(struct frame *frame, const void *bytes, size_t size) {
    EXPECT(frame->size + size <= sizeof frame->bytes);
    memcpy(frame->bytes + frame->size, bytes, size);
    frame->size += size;
}

static void put_varint(struct frame *frame, uint64_t value) {
    for (; value > 127; value >>= 7)
        put(frame, &(uint8_t){(uint8_t)(value | 128)}, 1);
    put(frame, &(uint8_t){(uint8_t)value}, 1);
}

static void put_sized(struct frame *frame, unsigned number, const void *bytes, size_t size) {
    put_varint(frame, number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(frame, size);
    put(frame, bytes, size);
}

static void put_number(struct frame *frame, unsigned number, ProtobufCType type, uint64_t value) {
    if (type == PROTOBUF_C_TYPE_FIXED64) {
        put_varint(frame, number << 3 | PROTOBUF_C_WIRE_TYPE_64BIT);
        put(frame, &(uint64_t){htole64(value)}, sizeof value);
    } else {
        put_varint(frame, number << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
        put_varint(frame, type == PROTOBUF_C_TYPE_BOOL ? value == 1 : value);
    }
}

static void put_field(struct frame *frame, const ProtobufCFieldDescriptor *field,
                      struct input *input, const struct hints *hints) {
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessageDescriptor *type = field->descriptor;
        struct frame body;
        body.size = 0;
        for (unsigned i = 0; i < type->n_fields; i++) {
            const bool is_repeated = type->fields[i].label == PROTOBUF_C_LABEL_REPEATED;
            for (unsigned count = is_repeated ? input_byte(input) % 4 : 1; count > 0; count--)
                put_field(&body, &type->fields[i], input, hints);
        }
        put_sized(frame, field->id, body.bytes, body.size);
    } else if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES) {
        const char *text = choose_text(field->name, input_byte(input));
        put_sized(frame, field->id, text, strlen(text));
    } else {
        put_number(frame, field->id, field->type,
                   choose_number(field->name, input_byte(input), hints));
    }
}

/* The requests that come after the first answers. */
static const Wire__Message__BodyCase numbered_apart[] = {
    WIRE__MESSAGE__BODY_SHRINKER, WIRE__MESSAGE__BODY_SHRUNK, WIRE__MESSAGE__BODY_SLEEPER,
    WIRE__MESSAGE__BODY_SLEPT,    WIRE__MESSAGE__BODY_BACKUP, WIRE__MESSAGE__BODY_SET_ASLEEP};

static const ProtobufCFieldDescriptor *choose_request(unsigned choice, struct input *input) {
    const ProtobufCFieldDescriptor *first = protobuf_c_message_descriptor_get_field(
        &wire__message__descriptor, WIRE__MESSAGE__BODY_KEPT);
    unsigned count = 1;
    while (first[count].id < FIRST_ANSWER)
        count++;
    /* Later requests share the choices that are left over, so that the corpus keeps its meaning.
     * The last of those takes another byte, and so reaches them all. */
    if (choice < CHOICES / FIRST_REQUESTS * FIRST_REQUESTS)
        return &first[choice % FIRST_REQUESTS];
    const unsigned later = choice == CHOICES - 1 ? input_byte(input) : choice % FIRST_REQUESTS;
    if (later > UINT8_MAX - LENGTH(numbered_apart))
        return protobuf_c_message_descriptor_get_field(&wire__message__descriptor,
                                                       numbered_apart[UINT8_MAX - later]);
    return &first[FIRST_REQUESTS + later % (count - FIRST_REQUESTS)];
}

void compose_frame(struct frame *frame, struct input *input, const struct hints *hints) {
    const unsigned choice = input_byte(input);
    const ProtobufCFieldDescriptor *body = choose_request(choice % CHOICES, input);
    frame->size = PREFIX_BYTES;
    const struct recent *asked = body->id == WIRE__MESSAGE__BODY_RECLAIMED  ? &hints->reclaims
                                 : body->id == WIRE__MESSAGE__BODY_SURVEYED ? &hints->surveys
                                 : body->id == WIRE__MESSAGE__BODY_SHRUNK   ? &hints->shrinks
                                                                            : NULL;
    put_number(frame, 1, PROTOBUF_C_TYPE_UINT64,
               asked ? recall(asked, choice / 64) : (choice / 64 + 1) % 4);
    put_field(frame, body, input, hints);
    memcpy(frame->bytes, &(uint32_t){htole32((uint32_t)frame->size - PREFIX_BYTES)}, PREFIX_BYTES);
}
