/* The URLs that a registry sends us to: redirects, and the realms of its tokens. */
#pragma once

#include "http/address.h"

typedef struct {
    bool secure;
    Address address; /* its host is in lower case */
    char *target;    /* "/path?query", exactly as given, since it may be signed */
} Location;

/* `text` is an http or https URL or, if `base` is not NULL, one relative to that. Fails with INVALID. */
bool location_parse(const char *text, const Location *base, Location *location, GError **error);
void location_clear(Location *location);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Location, location_clear)

bool location_same_origin(const Location *a, const Location *b);
/* HOST, with the port unless it is the scheme's own. */
AddressText location_authority(const Location *location);
