#include "base/error.h"

#include <errno.h>

const char *const error_code_names[] = {
    [BERTH_ERROR_INTERNAL] = "internal",
    [BERTH_ERROR_INVALID] = "invalid",
    [BERTH_ERROR_TOO_LARGE] = "too_large",
    [BERTH_ERROR_WRONG_TYPE] = "wrong_type",
    [BERTH_ERROR_WRONG_SHAPE] = "wrong_shape",
    [BERTH_ERROR_UNAUTHORIZED] = "unauthorized",
    [BERTH_ERROR_FORBIDDEN] = "forbidden",
    [BERTH_ERROR_NOT_FOUND] = "not_found",
    [BERTH_ERROR_EXISTS] = "exists",
    [BERTH_ERROR_CONFLICT] = "conflict",
    [BERTH_ERROR_NOT_RUNNING] = "not_running",
    [BERTH_ERROR_IDEMPOTENCY] = "idempotency",
    [BERTH_ERROR_PRECONDITION] = "precondition",
    [BERTH_ERROR_RATE_LIMITED] = "rate_limited",
    [BERTH_ERROR_NO_SPACE] = "no_space",
    [BERTH_ERROR_CAPACITY] = "capacity",
    [BERTH_ERROR_UNAVAILABLE] = "unavailable",
    [BERTH_ERROR_TIMEOUT] = "timeout",
    [BERTH_ERROR_CANCELLED] = "cancelled",
    [BERTH_ERROR_CLOSED] = "closed",
    [BERTH_ERROR_PROTOCOL] = "protocol",
    [BERTH_ERROR_CORRUPT] = "corrupt",
    [BERTH_ERROR_UNSUPPORTED] = "unsupported",
    [BERTH_ERROR_QUOTA] = "quota",
    [BERTH_ERROR_IN_DOUBT] = "in_doubt",
    [BERTH_ERROR_REVOKED] = "revoked",
    NULL,
};
G_STATIC_ASSERT(G_N_ELEMENTS(error_code_names) == BERTH_ERROR_COUNT + 1);

typedef struct {
    char *field;
} BerthErrorPrivate;

static void berth_error_private_init(BerthErrorPrivate *extra)
{
    extra->field = NULL;
}

static void berth_error_private_copy(const BerthErrorPrivate *from, BerthErrorPrivate *to)
{
    to->field = g_strdup(from->field);
}

static void berth_error_private_clear(BerthErrorPrivate *extra)
{
    g_free(extra->field);
}

G_DEFINE_EXTENDED_ERROR(BerthError, berth_error)

/* Formats a variadic function's message into a new variable. */
#define FORMAT_MESSAGE(name, format)                                                                         \
    va_list args;                                                                                            \
    va_start(args, format);                                                                                  \
    g_autofree char *(name) = g_strdup_vprintf(format, args);                                                \
    va_end(args)

bool fail(GError **error, BerthError code, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    g_set_error_literal(error, BERTH_ERROR, (int)code, message);
    return false;
}

bool fail_field(GError **error, BerthError code, const char *field, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    GError *made = g_error_new_literal(BERTH_ERROR, (int)code, message);
    berth_error_get_private(made)->field = g_strdup(field);
    g_propagate_error(error, made);
    return false;
}

static BerthError code_for_errno(int number)
{
    switch (number) {
    case ENOSPC:
    case EDQUOT:
        return BERTH_ERROR_NO_SPACE;
    case EPIPE:
    case ECONNRESET:
    case ECONNREFUSED:
        return BERTH_ERROR_CLOSED;
    case ETIMEDOUT:
        return BERTH_ERROR_TIMEOUT;
    default:
        return BERTH_ERROR_INTERNAL;
    }
}

bool fail_errno(GError **error, const char *format, ...)
{
    int number = errno;
    FORMAT_MESSAGE(message, format);
    fail(error, code_for_errno(number), "%s: %s", message, g_strerror(number));
    errno = number;
    return false;
}

bool fail_with(GError **error, const GError *cause)
{
    g_propagate_error(error, g_error_copy(cause));
    return false;
}

bool fail_prefix(GError **error, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    g_prefix_error(error, "%s: ", message);
    return false;
}

BerthError error_code(const GError *error)
{
    return error->domain == BERTH_ERROR ? (BerthError)error->code : BERTH_ERROR_INTERNAL;
}

bool error_is(const GError *error, BerthError code)
{
    return error && error_code(error) == code;
}

const char *error_field(const GError *error)
{
    return error->domain == BERTH_ERROR ? berth_error_get_private(error)->field : NULL;
}
