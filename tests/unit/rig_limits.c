#include "tests/unit/rig.h"

uint32_t rig_limit(const char *kind, const char *subject, const char *limit, const char *reserve) {
    Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
    rule.kind = (char *)kind;
    rule.subject = (char *)subject;
    rule.limit = (char *)limit;
    rule.reserve = (char *)reserve;
    const struct call *call = RIG_CALL(rig.control, SET_LIMIT, set_limit, &rule);
    REQUIRE(call->answer);
    return call->error;
}

struct call *rig_job(struct client *starter, uint64_t job, const char *limit, const char *reserve,
                     uint64_t wait_ms) {
    Wire__StartJob request = WIRE__START_JOB__INIT;
    request.job = job;
    request.limit = (char *)limit;
    request.reserve = (char *)reserve;
    request.wait_ms = wait_ms;
    return RIG_CALL(starter, START_JOB, start_job, &request);
}
