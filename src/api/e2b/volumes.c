/* Volumes, which Berth does not have, and says so. */
#include "api/e2b/call.h"

static bool refuse(E2bCall *call, GError **error)
{
    return e2b_fail_unsupported("volumes; keep shared files in a template or a snapshot", error);
}

const E2bRoute e2b_volume_routes[] = {
    { "GET", "/volumes", refuse, ROLE_READ_ONLY },
    { "POST", "/volumes", refuse, ROLE_MEMBER },
    { "GET", "/volumes/{volumeID}", refuse, ROLE_READ_ONLY },
    { "DELETE", "/volumes/{volumeID}", refuse, ROLE_MEMBER },
    { 0 },
};
