/* Finding. Every form is at least `stride` + 3 bytes long, so wherever one lies, a look at every stride'th
 * position sees four bytes that start among its first `stride`. A hash table holds all such groups, and most
 * looks find nothing in it.
 *
 * Holding back. Were only the bytes held that begin a secret, a guest could have its guesses echoed, watch
 * where the stream pauses, and learn the secret byte by byte. So what is held is any final run of letters,
 * digits and the signs that occur in the forms. A line break, which ends every event, is never among them. */
#include "gateway/scrubber.h"

#include "base/crypto.h"
#include "base/text.h"

#include <string.h>

#define GRAM_BYTES 4
#define STRIDE_MAX 32
#define TABLE_BITS_MAX 16

typedef struct {
    uint32_t gram, form, offset;
    uint32_t next; /* counts from 1, as the table does */
} Anchor;

typedef struct {
    size_t start, end;
} Span;

struct Scrubber {
    GPtrArray *forms; /* of GBytes */
    size_t longest, stride;
    bool may_be_inside[256];
    Anchor *anchors;
    uint32_t *table;
    unsigned shift;
};

static void add_form(Scrubber *scrubber, const char *text, size_t size)
{
    /* The last part overlaps the one before, so that it is never a short one. */
    size_t part = MIN(size, SCRUB_HELD_MAX_BYTES);
    for (size_t at = 0; size >= SCRUB_MIN_BYTES && at < size; at += part) {
        g_autoptr(GBytes) form = wiped_bytes_new(text + MIN(at, size - part), part);
        if (!g_ptr_array_find_with_equal_func(scrubber->forms, form, g_bytes_equal, NULL))
            g_ptr_array_add(scrubber->forms, g_steal_pointer(&form));
    }
}

/* Inside a longer text, only the characters that none of its neighbours has a part in can be known. */
static void add_base64(Scrubber *scrubber, const char *value, size_t size)
{
    auto_wiped uint8_t *shifted = g_malloc0(size + 2);
    memcpy(shifted + 2, value, size);
    for (size_t before = 0; before < 3; before++) {
        auto_wiped char *text = g_base64_encode(shifted + 2 - before, size + before);
        size_t start = (before * 8 + 5) / 6, end = (before + size) * 8 / 6;
        for (int alphabet = 0; alphabet < 2; alphabet++) {
            add_form(scrubber, text + start, end - start);
            add_form(scrubber, text + start, strcspn(text, "=") - start);
            g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
        }
    }
}

/* Letters and digits stay, and so do the `kept`; or if that is NULL, all but the `escaped`. */
typedef struct {
    const char *kept, *escaped, *format;
    bool space_is_plus;
} Escaping;

static void add_escaped(Scrubber *scrubber, const char *value, size_t size, const Escaping *how)
{
    size_t capacity = size * 6 + 1, used = 0;
    auto_wiped char *text = g_malloc(capacity);
    for (const char *c = value; *c; c++) {
        if (*c == ' ' && how->space_is_plus)
            text[used++] = '+';
        else if (how->kept ? g_ascii_isalnum(*c) || strchr(how->kept, *c) : !strchr(how->escaped, *c))
            text[used++] = *c;
        else
            used += (size_t)g_snprintf(text + used, capacity - used, how->format, (uint8_t)*c);
    }
    add_form(scrubber, text, used);
}

static void add_html(Scrubber *scrubber, const char *value, size_t size)
{
    static const char signs[] = "&<>\"'", *const names[] = { "&amp;", "&lt;", "&gt;", "&quot;", "&#39;" };
    auto_wiped char *text = g_malloc(size * 6 + 1);
    char *end = text;
    for (const char *c = value; *c; c++) {
        const char *sign = strchr(signs, *c);
        end = sign ? stpcpy(end, names[sign - signs]) : mempcpy(end, c, 1);
    }
    add_form(scrubber, text, (size_t)(end - text));
}

static void add_value(Scrubber *scrubber, const char *value)
{
    static const Escaping escapings[] = {
        { "-._~", NULL, "%%%02X" },      { "-._~", NULL, "%%%02x" },       { "-._~/", NULL, "%%%02X" },
        { "-._~!*'()", NULL, "%%%02X" }, { "-._~", NULL, "%%%02X", true }, { "-._*", NULL, "%%%02X", true },
        { NULL, "\"\\", "\\%c" },        { NULL, "\"\\/", "\\%c" },        { NULL, "<>&", "\\u%04x" },
    };
    size_t size = strlen(value);
    if (size < SCRUB_MIN_BYTES)
        return;
    add_form(scrubber, value, size);
    add_base64(scrubber, value, size);
    add_html(scrubber, value, size);
    for (size_t i = 0; i < G_N_ELEMENTS(escapings); i++)
        add_escaped(scrubber, value, size, &escapings[i]);
    auto_wiped char *hex = g_malloc(2 * size + 1);
    hex_encode(value, size, hex);
    add_form(scrubber, hex, 2 * size);
}

static uint32_t gram_at(const uint8_t *data)
{
    uint32_t gram;
    memcpy(&gram, data, sizeof gram);
    return gram;
}

static uint32_t slot_of(uint32_t gram, unsigned shift)
{
    return (gram * 0x9e3779b1U) >> shift;
}

static void index_forms(Scrubber *scrubber)
{
    uint32_t count = 0, total = scrubber->forms->len * (uint32_t)scrubber->stride;
    unsigned bits = MIN(g_bit_storage(total) + 5, TABLE_BITS_MAX);
    scrubber->shift = 32 - bits;
    scrubber->table = g_new0(uint32_t, 1UL << bits);
    scrubber->anchors = g_new(Anchor, total);
    for (uint32_t form = 0; form < scrubber->forms->len; form++) {
        const uint8_t *bytes = g_bytes_get_data(scrubber->forms->pdata[form], NULL);
        for (uint32_t offset = 0; offset < scrubber->stride; offset++) {
            uint32_t gram = gram_at(bytes + offset), *slot = &scrubber->table[slot_of(gram, scrubber->shift)];
            scrubber->anchors[count++] = (Anchor){ gram, form, offset, *slot };
            *slot = count;
        }
    }
}

Scrubber *scrubber_new(const char *const *values)
{
    Scrubber *scrubber = g_new0(Scrubber, 1);
    scrubber->forms = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    scrubber->stride = STRIDE_MAX;
    for (; *values; values++)
        add_value(scrubber, *values);

    for (int c = 0; c < 128; c++)
        scrubber->may_be_inside[c] = g_ascii_isalnum(c);
    for (size_t i = 0; i < scrubber->forms->len; i++) {
        size_t size;
        const uint8_t *bytes = g_bytes_get_data(scrubber->forms->pdata[i], &size);
        scrubber->longest = MAX(scrubber->longest, size);
        scrubber->stride = MIN(scrubber->stride, size - GRAM_BYTES + 1);
        while (size > 0)
            scrubber->may_be_inside[bytes[--size]] = true;
    }
    index_forms(scrubber);
    return scrubber;
}

void scrubber_free(Scrubber *scrubber)
{
    g_ptr_array_unref(scrubber->forms);
    wipe_and_free(scrubber->anchors);
    wipe_and_free(scrubber->table);
    g_free(scrubber);
}

/* Adds the forms that cover this position. */
static void look_closer(const Scrubber *scrubber, const uint8_t *data, size_t size, size_t at, GArray **found)
{
    uint32_t gram = gram_at(data + at);
    for (uint32_t next = scrubber->table[slot_of(gram, scrubber->shift)]; next;) {
        const Anchor *anchor = &scrubber->anchors[next - 1];
        next = anchor->next;
        if (anchor->gram != gram || anchor->offset > at)
            continue;
        size_t form_size, start = at - anchor->offset;
        const void *form = g_bytes_get_data(scrubber->forms->pdata[anchor->form], &form_size);
        if (form_size > size - start || memcmp(data + start, form, form_size) != 0)
            continue;
        if (!*found)
            *found = g_array_new(FALSE, FALSE, sizeof(Span));
        Span span = { start, start + form_size };
        Span *last = (*found)->len ? &g_array_index(*found, Span, (*found)->len - 1) : NULL;
        if (last && span.start <= last->end && span.end >= last->start)
            *last = (Span){ MIN(last->start, span.start), MAX(last->end, span.end) };
        else
            g_array_append_val(*found, span);
    }
}

/* NULL if there are none. */
static GArray *find_forms(const Scrubber *scrubber, const uint8_t *data, size_t size)
{
    GArray *found = NULL;
    const uint32_t *table = scrubber->table;
    size_t stride = scrubber->stride;
    unsigned shift = scrubber->shift;
    for (size_t at = 0; at + GRAM_BYTES <= size; at += stride)
        if (G_UNLIKELY(table[slot_of(gram_at(data + at), shift)]))
            look_closer(scrubber, data, size, at, &found);
    return found;
}

size_t scrubber_mask(const Scrubber *scrubber, uint8_t *data, size_t size, bool last, size_t *owed)
{
    size_t ready = size;
    while (!last && ready > 0 && size - ready + 1 < scrubber->longest &&
           scrubber->may_be_inside[data[ready - 1]])
        ready--;

    /* What is held stays unmasked, since another form may begin inside this one. */
    g_autoptr(GArray) found = find_forms(scrubber, data, size);
    size_t reach = *owed;
    memset(data, SCRUB_MASK, MIN(reach, ready));
    for (size_t i = 0; found && i < found->len; i++) {
        Span span = g_array_index(found, Span, i);
        if (span.start >= ready)
            continue;
        memset(data + span.start, SCRUB_MASK, MIN(span.end, ready) - span.start);
        reach = MAX(reach, span.end);
    }
    *owed = reach > ready ? reach - ready : 0;
    return ready;
}

void scrubber_mask_text(const Scrubber *scrubber, char *text)
{
    size_t owed = 0;
    scrubber_mask(scrubber, (uint8_t *)text, strlen(text), true, &owed);
}
