/* Masks secrets in a stream of bytes, as they are and in the forms in which servers echo them: base64 at any
 * offset, percent-encoded, escaped for JSON or HTML, and in hex. A mask is as long as what it hides.
 *
 * A Scrubber never changes, and does no I/O. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* A shorter value would be found all over innocent data, and is not looked for. */
#define SCRUB_MIN_BYTES 4
/* No more than this is ever held back. A longer form is masked in parts. */
#define SCRUB_HELD_MAX_BYTES (16 * 1024UL)
#define SCRUB_MASK '*'

typedef struct Scrubber Scrubber;

/* `values` ends with NULL. It keeps copies, and wipes them. */
Scrubber *scrubber_new(const char *const *values);
void scrubber_free(Scrubber *scrubber);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scrubber, scrubber_free)

/* Masks in place, and returns how many bytes may leave. The rest must start the next call's `data`, and are
 * none if this is the `last`. `*owed` starts as 0, and carries a mask over to that call. */
size_t scrubber_mask(const Scrubber *scrubber, uint8_t *data, size_t size, bool last, size_t *owed);
void scrubber_mask_text(const Scrubber *scrubber, char *text);
