#include "api/native/errors.h"

#include "base/text.h"

static const ErrorWording wordings[] = {
    [BERTH_ERROR_INVALID] = { 400, "invalid_request" },
    [BERTH_ERROR_UNSUPPORTED] = { 400, "invalid_request" },
    [BERTH_ERROR_TOO_LARGE] = { 413, "invalid_request" },
    [BERTH_ERROR_WRONG_TYPE] = { 415, "invalid_request" },
    [BERTH_ERROR_WRONG_SHAPE] = { 422, "invalid_request" },
    [BERTH_ERROR_UNAUTHORIZED] = { 401, "unauthorized" },
    [BERTH_ERROR_FORBIDDEN] = { 403, "forbidden" },
    [BERTH_ERROR_NOT_FOUND] = { 404, "not_found" },
    [BERTH_ERROR_EXISTS] = { 409, "conflict", .reason = "already_exists" },
    [BERTH_ERROR_CONFLICT] = { 409, "conflict" },
    [BERTH_ERROR_NOT_RUNNING] = { 409, "conflict", .reason = "sandbox_not_running" },
    [BERTH_ERROR_IDEMPOTENCY] = { 409, "idempotency_conflict" },
    [BERTH_ERROR_PRECONDITION] = { 412, "failed_precondition" },
    [BERTH_ERROR_NO_SPACE] = { 412, "failed_precondition", .reason = "no_space" },
    [BERTH_ERROR_REVOKED] = { 412, "failed_precondition", .reason = "key_revoked" },
    [BERTH_ERROR_RATE_LIMITED] = { 429, "rate_limited", .retryable = true },
    [BERTH_ERROR_QUOTA] = { 429, "quota_exceeded" },
    [BERTH_ERROR_INTERNAL] = { 500, "internal" },
    [BERTH_ERROR_CORRUPT] = { 500, "internal" },
    [BERTH_ERROR_CAPACITY] = { 503, "capacity_unavailable", .retryable = true },
    [BERTH_ERROR_UNAVAILABLE] = { 503, "service_unavailable", .retryable = true },
    [BERTH_ERROR_TIMEOUT] = { 503, "service_unavailable", .retryable = true },
    [BERTH_ERROR_CANCELLED] = { 503, "service_unavailable", .retryable = true },
    [BERTH_ERROR_CLOSED] = { 503, "service_unavailable", .retryable = true },
    [BERTH_ERROR_IN_DOUBT] = { 503, "service_unavailable", .reason = "outcome_unknown" },
    /* Any guest can cause this one, so it is not the server's own fault to be logged. */
    [BERTH_ERROR_PROTOCOL] = { 503, "service_unavailable" },
};
G_STATIC_ASSERT(G_N_ELEMENTS(wordings) == BERTH_ERROR_COUNT);

const ErrorWording *error_wording(const GError *error)
{
    unsigned code = error_code(error);
    return &wordings[code < BERTH_ERROR_COUNT ? code : BERTH_ERROR_INTERNAL];
}

static void add_detail(json_t *details, const char *key, const char *value)
{
    if (value)
        json_array_append_new(details,
                              json_pack("{s:s, s:o}", "key", key, "value", json_lossy_string(value)));
}

static json_t *summary_json(const GError *error)
{
    const ErrorWording *wording = error_wording(error);
    return json_pack("{s:s, s:o, s:b}", "code", wording->code, "message", json_lossy_string(error->message),
                     "retryable", wording->retryable);
}

json_t *error_details_json(const GError *error)
{
    json_t *details = json_array();
    add_detail(details, "field", error_field(error));
    add_detail(details, "reason", error_wording(error)->reason);
    return details;
}

json_t *error_json(const GError *error, const char *request_id)
{
    json_t *json = summary_json(error);
    json_object_set_new(json, "request_id", json_string(request_id));
    json_object_set_new(json, "details", error_details_json(error));
    return json;
}

json_t *error_nested_json(const GError *error)
{
    return json_pack("{s:o}", "error", summary_json(error));
}
