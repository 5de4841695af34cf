#include "pem.h"

#include <stdlib.h>
#include <string.h>

#define BEGIN "-----BEGIN CERTIFICATE-----\n"
#define END "-----END CERTIFICATE-----\n"
#define POLICY_START "{\"CACertificates\": ["
#define POLICY_END "]}\n"

bool pem_next(const char **text, Slice *certificate)
{
    const char *begin = strstr(*text, BEGIN);
    const char *end = begin ? strstr(begin, END) : NULL;
    if (!end)
        return false;
    *text = end + strlen(END);
    *certificate = (Slice){ (const uint8_t *)begin, (uint32_t)(*text - begin) };
    return true;
}

static char *find(const char *text, Slice certificate)
{
    return memmem(text, strlen(text), certificate.data, certificate.size);
}

char *pem_merge(const char *bundle, const char *former, const char *wanted)
{
    char *merged = malloc(strlen(bundle) + strlen(wanted) + 2);
    if (!merged)
        return NULL;
    char *end = stpcpy(merged, bundle);
    if (end > merged && end[-1] != '\n')
        stpcpy(end, "\n");
    for (Slice stale; pem_next(&former, &stale);)
        for (char *at; !find(wanted, stale) && (at = find(merged, stale));)
            memmove(at, at + stale.size, strlen(at + stale.size) + 1);
    for (Slice root; pem_next(&wanted, &root);)
        if (!find(merged, root))
            *(char *)mempcpy(strchr(merged, '\0'), root.data, root.size) = '\0';
    return merged;
}

char *pem_to_browser_policy(const char *roots)
{
    /* A certificate's quotes and comma take less room than its marks did. */
    char *policy = malloc(strlen(roots) + sizeof POLICY_START + sizeof POLICY_END);
    if (!policy)
        return NULL;
    char *end = stpcpy(policy, POLICY_START);
    const char *opening = "\"";
    for (Slice root; pem_next(&roots, &root); opening = ", \"") {
        end = stpcpy(end, opening);
        for (size_t i = strlen(BEGIN); i < root.size - strlen(END); i++)
            if (root.data[i] != '\n')
                *end++ = (char)root.data[i];
        end = stpcpy(end, "\"");
    }
    stpcpy(end, POLICY_END);
    return policy;
}
