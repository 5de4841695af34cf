/* Makes the image's programs trust the roots that the host names, those that are installed later too. */
#pragma once

#include "connection.h"

CallFunc call_trust;

/* What commands get, under their own. Empty until the roots are in place. Safe from any thread. */
StringList trust_variables(void);
