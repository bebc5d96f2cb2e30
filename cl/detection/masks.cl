// Masks are made in two launches. The first gives each a small grid of values and a placement; the second paints.

#include "detection/heads.cl"
#include "detection/taps.cl"

typedef struct {
    Span columns, rows;
} Placement;
