/* Slots: the IPC events that fence a client's releases. They are polled only while busy. */
#pragma once

#include "daemon/broker/core/books.h"

void slot_open(struct account *account, unsigned number, uint64_t request_id);
void slot_start(struct slot *slot);
void slot_work_done(struct memory *memory, struct work_item *work);
void slot_disown(struct memory *memory, struct slot *slot);
void slots_poll(struct memory *memory);
