/* Berth's one error domain. Each API dialect maps these codes to its statuses in one table. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The numbers cross the keeper protocol: add new codes at the end. */
typedef enum {
    BERTH_ERROR_INTERNAL,     /* our fault, or the host's */
    BERTH_ERROR_INVALID,      /* the caller's input is wrong */
    BERTH_ERROR_TOO_LARGE,    /* over a documented limit */
    BERTH_ERROR_WRONG_TYPE,   /* a body of the wrong media type */
    BERTH_ERROR_WRONG_SHAPE,  /* well-formed, but a field is missing or of the wrong type */
    BERTH_ERROR_UNAUTHORIZED, /* no valid credential */
    BERTH_ERROR_FORBIDDEN,
    BERTH_ERROR_NOT_FOUND,
    BERTH_ERROR_EXISTS,
    BERTH_ERROR_CONFLICT,     /* not possible in the resource's present state */
    BERTH_ERROR_NOT_RUNNING,  /* the sandbox exists but cannot take this call */
    BERTH_ERROR_IDEMPOTENCY,  /* an idempotency key was reused for another request */
    BERTH_ERROR_PRECONDITION, /* the host or the stored data lacks something */
    BERTH_ERROR_RATE_LIMITED, /* too many at once; retrying can succeed */
    BERTH_ERROR_NO_SPACE,     /* a disk is full */
    BERTH_ERROR_CAPACITY,     /* the host has no room for another sandbox */
    BERTH_ERROR_UNAVAILABLE,  /* a part of the service is down; retrying can succeed */
    BERTH_ERROR_TIMEOUT,
    BERTH_ERROR_CANCELLED,
    BERTH_ERROR_CLOSED,      /* the peer went away */
    BERTH_ERROR_PROTOCOL,    /* the peer broke its protocol */
    BERTH_ERROR_CORRUPT,     /* stored data does not authenticate or decode */
    BERTH_ERROR_UNSUPPORTED, /* a feature or a format version that this build lacks */
    BERTH_ERROR_QUOTA,       /* the organization has used all that it may */
    BERTH_ERROR_IN_DOUBT,    /* a commit got no answer, and may have taken effect */
    BERTH_ERROR_REVOKED,     /* the organization's encryption key has been revoked */
    BERTH_ERROR_COUNT,
} BerthError;

/* By code, the names under which errors are stored. Ends with NULL. */
extern const char *const error_code_names[];

#define BERTH_ERROR (berth_error_quark())
GQuark berth_error_quark(void);

/* Each of these sets *error, which may be NULL, and returns false. */
bool fail(GError **error, BerthError code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Also records which field of the request is at fault, as a dotted path. */
bool fail_field(GError **error, BerthError code, const char *field, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
/* Appends errno's text. The code is NO_SPACE, CLOSED or TIMEOUT where errno says so, else INTERNAL. */
bool fail_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Sets *error to a copy of `cause`. */
bool fail_with(GError **error, const GError *cause);
/* Puts "text: " before the message of an error that is already set. */
bool fail_prefix(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The same for functions that return a pointer. */
#define fail_null(...) (fail(__VA_ARGS__), NULL)

/* INTERNAL for an error of another domain. */
BerthError error_code(const GError *error);
/* False for NULL. */
bool error_is(const GError *error, BerthError code);
/* The field given to fail_field(), or NULL. */
const char *error_field(const GError *error);
