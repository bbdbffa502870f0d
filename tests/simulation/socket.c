/* A process's socket: a queue of letters each way. */
#include <stdlib.h>

#include "tests/simulation/fiber.h"
#include "tests/simulation/world.h"

Wire__Message *message_copy(const Wire__Message *message) {
    static uint8_t bytes[WIRE_REQUEST_BYTES_MAX];
    EXPECT(wire__message__get_packed_size(message) <= sizeof bytes);
    return wire__message__unpack(NULL, wire__message__pack(message, bytes), bytes);
}

ProtobufCMessage *message_unpack(const ProtobufCMessageDescriptor *descriptor,
                                 ProtobufCAllocator *allocator, size_t size, const uint8_t *bytes) {
    return protobuf_c_message_unpack(descriptor, allocator, size, bytes);
}

void message_free_unpacked(ProtobufCMessage *message, ProtobufCAllocator *allocator) {
    protobuf_c_message_free_unpacked(message, allocator);
}

void letter_post(struct list *box, const Wire__Message *message, struct chunk *chunk) {
    struct letter *letter = world_new(sizeof *letter);
    letter->message = message ? message_copy(message) : NULL;
    if ((letter->chunk = chunk))
        chunk->references++;
    list_append(box, &letter->link);
}

size_t letter_pack(const struct letter *letter, uint8_t *frame) {
    if (frame)
        wire_frame_pack(letter->message, frame);
    return wire_frame_size(letter->message);
}

void letter_free(struct letter *letter) {
    list_remove(&letter->link);
    wire_message_free(letter->message);
    chunk_drop(letter->chunk);
    free(letter);
}

void letters_lose(struct list *box) {
    LIST_FOR_EACH (struct letter, letter, box, link)
        letter_free(letter);
}

bool socket_connect(struct process *process) {
    EXPECT(!process->has_socket);
    if (!world.broker)
        return false;
    /* As the real daemon does, it reads the last session to its end first. */
    while (daemon_read(process))
        continue;
    process->has_socket = process->is_socket_whole = true;
    return true;
}

void socket_send_frame(struct process *process, const uint8_t *frame, size_t size, bool has_fd) {
    enum { PREFIX_BYTES = 4 };
    Wire__Message *message = wire__message__unpack(NULL, size - PREFIX_BYTES, frame + PREFIX_BYTES);
    EXPECT(message && (message->has_fd != 0) == has_fd);
    letter_post(&process->outbox, message, NULL);
    wire_message_free(message);
}

void socket_deliver(struct process *process, const Wire__Message *message, struct chunk *chunk) {
    if (!process->is_socket_whole)
        return;
    letter_post(&process->inbox, message, chunk);
    fibers_wake(process, &process->inbox, true);
}

void socket_break(struct process *process, bool loses_letters) {
    if (!process->is_socket_whole)
        return;
    struct list *lost = below(2) ? &process->inbox : &process->outbox;
    if (loses_letters) {
        process->is_informed &= lost != &process->inbox || list_is_empty(lost);
        letters_lose(lost);
    }
    socket_deliver(process, NULL, NULL);
    letter_post(&process->outbox, NULL, NULL);
    process->is_socket_whole = false;
}

void socket_close(struct process *process) {
    socket_break(process, false);
    letters_lose(&process->inbox);
    process->has_socket = false;
}
