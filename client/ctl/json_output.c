#include "client/ctl/json_output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/status.h"
#include "common/text.h"

json_t *json_from_text(const char *text) {
    const size_t capacity = strlen("\\xNN") * (strlen(text) + 2);
    char *clean = malloc(capacity);
    if (!clean)
        return NULL;
    text_clean(clean, capacity, text);
    json_t *string = json_string(clean);
    free(clean);
    return string;
}

json_t *json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_with_count(json_t *object, const char *key, uint64_t count) {
    return json_with(object, key, json_integer((json_int_t)count));
}

json_t *json_with_item(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *json_from_value(ProtobufCType type, const void *values, size_t index) {
    switch (type) {
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(((const uint32_t *)values)[index]);
    case PROTOBUF_C_TYPE_SINT32:
        return json_integer(((const int32_t *)values)[index]);
    case PROTOBUF_C_TYPE_UINT64:
        return json_integer((json_int_t)((const uint64_t *)values)[index]);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(((const protobuf_c_boolean *)values)[index]);
    case PROTOBUF_C_TYPE_STRING:
        return json_from_text(((const char *const *)values)[index]);
    case PROTOBUF_C_TYPE_MESSAGE:
        return json_from_message(((const ProtobufCMessage *const *)values)[index]);
    default: /* No answer that we print has another type. */
        return json_null();
    }
}

static json_t *json_from_field(const char *message, const ProtobufCFieldDescriptor *field) {
    const void *member = message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return json_from_value(field->type, member, 0);

    const size_t *count = (const void *)(message + field->quantifier_offset);
    json_t *array = json_array();
    for (size_t i = 0; i < *count; i++)
        array = json_with_item(array, json_from_value(field->type, *(void *const *)member, i));
    return array;
}

json_t *json_from_message(const ProtobufCMessage *message) {
    if (!message)
        return json_null();
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        object = json_with(object, field->name, json_from_field((const char *)message, field));
    }
    return object;
}

static int print(json_t *object, size_t layout, struct error *error) {
    if (!object)
        return error_set(error, STATUS_FAILED, "no host memory for the output");
    const int r = json_dumpf(object, stdout, layout | JSON_REAL_PRECISION(10));
    json_decref(object);
    if (r < 0 || putchar('\n') == EOF)
        return error_set(error, STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    return STATUS_OK;
}

int json_print(json_t *object, struct error *error) {
    return print(object, JSON_INDENT(2), error);
}

int json_print_line(json_t *object, struct error *error) {
    return print(object, JSON_COMPACT, error);
}
