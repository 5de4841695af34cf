#include "gateway/byte_range.h"
#include "gateway/scrubber.h"

#include <string.h>

#define SECRET "k3y/w+th \"s&gns\"?>"

static void test_forms(void)
{
    static const struct {
        const char *before, *hidden, *after;
    } cases[] = {
        { "Bearer ", SECRET, "\n" },
        { "?k=", "k3y%2Fw%2Bth%20%22s%26gns%22%3F%3E", "&" },
        { "?k=", "k3y%2fw%2bth%20%22s%26gns%22%3f%3e", "" },
        { "?k=", "k3y/w%2Bth%20%22s%26gns%22%3F%3E", "" },
        { "?k=", "k3y%2Fw%2Bth+%22s%26gns%22%3F%3E", "" },
        { "\"", "k3y/w+th \\\"s&gns\\\"?>", "\"" },
        { "\"", "k3y\\/w+th \\\"s&gns\\\"?>", "\"" },
        { "<b>", "k3y/w+th &quot;s&amp;gns&quot;?&gt;", "</b>" },
        { "", "6b33792f772b746820227326676e73223f3e", "" },
        { "", "azN5L3crdGggInMmZ25zIj8+", "" },
        { "", "azN5L3crdGggInMmZ25zIj8-", "" },
        { "eG", "szeS93K3RoICJzJmducyI/P", "nk=" },
        { "eHh", "rM3kvdyt0aCAicyZnbnMiPz", "55" },
        { "k3y/w+th \"s&gns\"?", "", "" },
        { "", SECRET SECRET, "" },
    };
    g_autoptr(Scrubber) scrubber = scrubber_new((const char *[]){ SECRET, "k3y", NULL });
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strconcat(cases[i].before, cases[i].hidden, cases[i].after, NULL);
        g_autofree char *mask = g_strnfill(strlen(cases[i].hidden), SCRUB_MASK);
        g_autofree char *expected = g_strconcat(cases[i].before, mask, cases[i].after, NULL);
        scrubber_mask_text(scrubber, text);
        g_assert_cmpstr(text, ==, expected);
    }
}

static size_t held_of(const Scrubber *scrubber, const char *text)
{
    g_autofree char *copy = g_strdup(text);
    size_t owed = 0;
    return strlen(text) - scrubber_mask(scrubber, (uint8_t *)copy, strlen(text), false, &owed);
}

static void test_holding_back(void)
{
    g_autoptr(Scrubber) scrubber = scrubber_new((const char *[]){ "sk-0123456789", NULL });
    g_assert_cmpuint(held_of(scrubber, "data: sk-012\n\n"), ==, 0);
    g_assert_cmpuint(held_of(scrubber, "{\"a\":\"sk-012\"}"), ==, 0);
    /* A right guess and a wrong one look the same. */
    g_assert_cmpuint(held_of(scrubber, "guess sk-012"), ==, 6);
    g_assert_cmpuint(held_of(scrubber, "guess sk-01X"), ==, 6);
    g_autofree char *word = g_strnfill(1000, 'a');
    g_assert_cmpuint(held_of(scrubber, word), ==, 2 * strlen("sk-0123456789") - 1);
}

/* Fed in pieces of 1 to `most` bytes. */
static char *scrub_in_pieces(const Scrubber *scrubber, const char *text, int most)
{
    char *out = g_strdup(text);
    size_t size = strlen(text), done = 0, owed = 0;
    for (size_t arrived = 0; arrived < size;) {
        arrived += (size_t)g_test_rand_int_range(1, most + 1);
        arrived = MIN(arrived, size);
        done += scrubber_mask(scrubber, (uint8_t *)out + done, arrived - done, arrived == size, &owed);
        g_assert_cmpuint(arrived - done, <, SCRUB_HELD_MAX_BYTES);
    }
    g_assert_cmpuint(done, ==, size);
    return out;
}

/* Of so few letters that secrets overlap, and that none of their other forms can occur. */
static char *random_text(int size, const char *letters)
{
    char *text = g_malloc0((size_t)size + 1);
    for (int i = 0; i < size; i++)
        text[i] = letters[g_test_rand_int_range(0, (int)strlen(letters))];
    return text;
}

static void test_against_a_model(void)
{
    for (int round = 0; round < 1000; round++) {
        g_auto(GStrv) secrets = g_new0(char *, 4);
        int count = g_test_rand_int_range(1, 4), longest = g_test_rand_bit() ? 8 : 80;
        for (int i = 0; i < count; i++)
            secrets[i] = random_text(g_test_rand_int_range(SCRUB_MIN_BYTES, longest), "~.");
        g_autoptr(GString) text = g_string_new("\n");
        for (int i = 0; i < 20; i++) {
            g_autofree char *noise = random_text(g_test_rand_int_range(0, 12), "~.~.~.\n");
            const char *secret = secrets[g_test_rand_int_range(0, count)];
            g_string_append(text, noise);
            g_string_append_len(text, secret, (gssize)strlen(secret) - g_test_rand_bit());
        }

        g_autofree char *expected = g_strdup(text->str);
        for (size_t at = 0; at < text->len; at++)
            for (char **secret = secrets; *secret; secret++)
                if (g_str_has_prefix(text->str + at, *secret))
                    memset(expected + at, SCRUB_MASK, strlen(*secret));
        g_autoptr(Scrubber) scrubber = scrubber_new((const char *const *)secrets);
        g_autofree char *scrubbed = scrub_in_pieces(scrubber, text->str, g_test_rand_bit() ? 3 : 200);
        g_assert_cmpstr(scrubbed, ==, expected);
    }
}

static void test_a_form_longer_than_what_is_held(void)
{
    g_autofree char *secret = random_text(8192, "/+=?");
    g_autofree char *encoded = g_uri_escape_string(secret, NULL, FALSE);
    g_autoptr(Scrubber) scrubber = scrubber_new((const char *[]){ secret, NULL });
    g_autofree char *scrubbed = scrub_in_pieces(scrubber, encoded, 5000);
    g_assert_cmpuint(strspn(scrubbed, "*"), ==, 3 * strlen(secret));
}

static void test_ranges(void)
{
    static const struct {
        const char *asked, *sent, *answered, *given;
        int64_t skip;
    } cases[] = {
        { "bytes=0-9", "bytes=0-16393", "bytes 0-16393/99999", "bytes 0-9/99999", 0 },
        { "bytes=5-9", "bytes=0-16393", "bytes 0-7/8", "bytes 5-7/8", 5 },
        { "BYTES=20000-", "bytes=3616-", "bytes 3616-29999/30000", "bytes 20000-29999/30000", 16384 },
        { "bytes=-10", "bytes=-16394", "bytes 0-99/100", "bytes 90-99/100", 90 },
        { "bytes=0-", "bytes=0-", "bytes 0-19999/90000", "bytes 0-3615/90000", 0 },
        { "bytes=100-", "bytes=0-", "bytes 0-99/100", "bytes */100", 0 },
        { "bytes=20000-", "bytes=3616-", "bytes 20000-29999/30000" },
        { "bytes=0-9", "bytes=0-16393", "bytes 0-9/99999" },
        { "bytes=0-9", "bytes=0-16393", "bytes 0-16393/*" },
        { "bytes=0-9", "bytes=0-16393", NULL },
        { "bytes=0-1,5-6" },
        { "bytes=9-1" },
        { "bytes=-" },
        { "lines=1-2" },
        { "bytes=0-9223372036854775807" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ByteRange range;
        g_autofree char *sent = byte_range_parse(cases[i].asked, &range) ? byte_range_widen(&range) : NULL;
        g_assert_cmpstr(sent, ==, cases[i].sent);
        RangeCut cut = { 0 };
        bool sound = sent && byte_range_cut(&range, cases[i].answered, &cut, NULL);
        g_assert_cmpstr(sound ? cut.content_range : NULL, ==, cases[i].given);
        g_assert_cmpint(cut.skip, ==, cases[i].skip);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/scrubber/forms", test_forms);
    g_test_add_func("/scrubber/holding-back", test_holding_back);
    g_test_add_func("/scrubber/model", test_against_a_model);
    g_test_add_func("/scrubber/long-form", test_a_form_longer_than_what_is_held);
    g_test_add_func("/scrubber/ranges", test_ranges);
    return g_test_run();
}
