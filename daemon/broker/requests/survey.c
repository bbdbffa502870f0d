#include "daemon/broker/requests/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/core/reply.h"

enum {
    USER_SURVEYORS_MAX = 8,
    LISTED_LABELS_MAX = 32768 /* fits in a message */
};

struct labels {
    size_t count;
    struct label {
        uint32_t memory;
        uint64_t live, blocks;
        bool is_rest;
        struct clean_text text;
    } items[];
};

/* Never beyond a lease's timeout, which is what the asker expects to wait at most. */
static uint64_t wait_until_ms(struct broker *broker) {
    uint64_t longest = 0;
    FOR_EACH_MEMORY (memory, broker)
        longest = max_u64(
            longest, min_u64(memory->options.answer_timeout_ms, memory->options.lease_timeout_ms));
    return longest;
}

static bool is_surveyed(const struct client *client, const struct client *asker) {
    if (!identity_may_see(asker->payer.identity, client->payer.identity->principal))
        return false;
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        if (client->accounts[i].leased + client->accounts[i].orphaned > 0)
            return true;
    return false;
}

static void forget_labels(struct client *client) {
    free(client->survey.labels);
    client->survey.labels = NULL;
}

static void ask(struct client *client, uint64_t overdue_ms) {
    client->survey.id = ++client->broker->serial;
    client->survey.overdue_ms = overdue_ms;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    client_send(client, &WIRE_MESSAGE(SURVEY, survey, client->survey.id, &empty), -1);
}

/* Each costs a look at all clients in every pass. */
static bool has_too_many_surveyors(const struct client *asker) {
    unsigned count = 0;
    LIST_FOR_EACH (struct client, other, &asker->broker->surveyors, survey.asker_link)
        count += other->payer.identity->principal == asker->payer.identity->principal;
    return count >= USER_SURVEYORS_MAX;
}

void survey_request(struct client *asker, uint64_t request_id) {
    struct broker *broker = asker->broker;
    if (!list_is_empty(&asker->survey.asker_link) || has_too_many_surveyors(asker)) {
        client_refuse(asker, request_id, -EBUSY,
                      "earlier requests for labels are still open; try again");
        return;
    }
    asker->survey.request_id = request_id;
    asker->survey.deadline_ms = time_after(broker->now_ms, wait_until_ms(broker));
    list_append(&broker->surveyors, &asker->survey.asker_link);
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        if (client->session && !client->listing && !client->survey.id && is_surveyed(client, asker))
            ask(client, asker->survey.deadline_ms);
}

int survey_receive(struct client *client, uint64_t id, const Wire__Surveyed *answer,
                   struct error *error) {
    if (!id || id != client->survey.id || answer->n_labels > WIRE_LABELS_MAX)
        return error_set(error, -EBADMSG, "it answers a survey that was not asked, or at length");
    for (size_t i = 0; i < answer->n_labels; i++)
        if (!account_in(client, answer->labels[i]->memory, error))
            return -EBADMSG;
    client->survey.id = 0;
    forget_labels(client);
    struct labels *labels = list_is_empty(&client->broker->surveyors)
                                ? NULL
                                : malloc(sizeof *labels + answer->n_labels * sizeof *labels->items);
    if (!labels)
        return 0;
    labels->count = answer->n_labels;
    for (size_t i = 0; i < labels->count; i++) {
        const Wire__Surveyed__Label *label = answer->labels[i];
        labels->items[i] = (struct label){label->memory, min_u64(label->live, BYTES_MAX),
                                          min_u64(label->blocks, BYTES_MAX), label->is_rest,
                                          text_cleaned(label->label)};
    }
    client->survey.labels = labels;
    return 0;
}

static void stop_waiting(struct client *asker) {
    if (list_is_empty(&asker->survey.asker_link))
        return;
    list_remove(&asker->survey.asker_link);
    if (list_is_empty(&asker->broker->surveyors))
        LIST_FOR_EACH (struct client, client, &asker->broker->clients, link)
            forget_labels(client);
}

void survey_end_session(struct client *client) {
    stop_waiting(client);
    forget_labels(client);
    client->survey.id = 0;
}

static void describe_label(const struct client *client, const struct label *label,
                           Wire__LabelStats *out) {
    const struct account *account = &client->accounts[label->memory];
    wire__label_stats__init(out);
    out->pid = client->pid;
    out->uid = client->payer.identity->uid;
    out->name = (char *)client->name;
    out->memory = (char *)account->memory->device->name;
    out->label = (char *)label->text.text;
    out->is_rest = label->is_rest;
    out->live = min_u64(label->live, account->leased + account->orphaned);
    out->blocks = label->blocks;
}

static const struct labels *fresh_labels(const struct client *client) {
    return client->survey.id ? NULL : client->survey.labels;
}

static void answer(struct client *asker) {
    struct broker *broker = asker->broker;
    size_t room = 0, client_count = 0;
    LIST_FOR_EACH (struct client, client, &broker->clients, link) {
        client_count++;
        room +=
            fresh_labels(client) && is_surveyed(client, asker) ? fresh_labels(client)->count : 0;
    }
    room = min_u64(room, LISTED_LABELS_MAX);
    Wire__Labels out = WIRE__LABELS__INIT;
    out.labels = wire_array_new(room, sizeof **out.labels);
    out.missing_pids = calloc(client_count + 1, sizeof *out.missing_pids);
    if (out.labels && out.missing_pids) {
        LIST_FOR_EACH (struct client, client, &broker->clients, link) {
            const struct labels *labels = fresh_labels(client);
            if (!is_surveyed(client, asker))
                continue;
            if (!labels || out.n_labels + labels->count > room)
                out.missing_pids[out.n_missing_pids++] = client->pid;
            else
                for (size_t i = 0; i < labels->count; i++)
                    describe_label(client, &labels->items[i], out.labels[out.n_labels++]);
        }
        client_send(asker, &WIRE_MESSAGE(LABELS, labels, asker->survey.request_id, &out), -1);
    } else {
        client_refuse(asker, asker->survey.request_id, -ENOMEM, BROKER_NO_MEMORY);
    }
    free(out.labels);
    free(out.missing_pids);
    stop_waiting(asker);
}

/* One that has let an earlier survey pass is not waited for again. */
static bool awaits_somebody(const struct client *asker) {
    struct broker *broker = asker->broker;
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        if (client->survey.id && is_surveyed(client, asker) &&
            !is_due(broker, client->survey.overdue_ms))
            return true;
    return false;
}

void surveys_advance(struct broker *broker) {
    LIST_FOR_EACH (struct client, asker, &broker->surveyors, survey.asker_link)
        if (!awaits_somebody(asker) || is_due(broker, asker->survey.deadline_ms))
            answer(asker);
}
