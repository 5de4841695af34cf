/* The lines that a tenant or a registry writes: references, challenges and URLs. */
#include "fuzz.h"
#include "http/message.h"
#include "oci/challenge.h"
#include "oci/location.h"
#include "oci/reference.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    Reference reference;
    if (reference_parse(text, &reference, NULL)) {
        g_autofree char *target = g_strconcat("/", reference.repository, "/", reference.tag, NULL);
        g_assert(http_is_target(target) && !strpbrk(target, "?#%") && !strstr(target, "/."));
    }

    g_auto(Challenge) challenge = { 0 };
    challenge_parse(text, &challenge);
    g_assert(challenge.bearer || !challenge.realm);

    g_auto(Location) location = { 0 };
    if (location_parse(text, &(Location){ true, { "example.com", 443 }, "/a/b?c" }, &location, NULL))
        g_assert(*location.target == '/' && !strpbrk(location_authority(&location).text, "/@ \r\n"));
    return 0;
}
