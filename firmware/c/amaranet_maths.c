/* The few functions that the driver needs, far more exact than a float. Having them saves needing a maths library. */
#include "amaranet_internal.h"

int32_t amaranet_round(double value)
{
    int32_t whole = (int32_t)value;
    double rest = value - whole;
    bool odd = whole % 2 != 0;
    return whole + (rest > 0.5 || (rest == 0.5 && odd)) - (rest < -0.5 || (rest == -0.5 && odd));
}

double amaranet_exponential(double x)
{
    const double ln2 = 0.693147180559945309;
    if (!(x > -110))
        return 0;
    unsigned halvings = (unsigned)(-x / ln2);
    double rest = x + halvings * ln2, result = 1;
    for (int term = 16; term > 0; term--)
        result = 1 + result * rest / term;
    for (double factor = 0.5; halvings; halvings >>= 1, factor *= factor)
        if (halvings & 1)
            result *= factor;
    return result;
}

/* Newton's method, from above. */
double amaranet_square_root(double x)
{
    double root = x > 1 ? x : 1;
    if (x <= 0)
        return 0;
    for (double next; (next = (root + x / root) / 2) < root;)
        root = next;
    return root;
}

static double sigmoid(double x)
{
    double power = amaranet_exponential(x < 0 ? x : -x);
    return (x < 0 ? power : 1) / (1 + power);
}

double amaranet_activate(const amaranet_activation_row *activation, double x)
{
    switch (activation->function) {
    case AMARANET_FUNCTION_SIGMOID:
        return sigmoid(x);
    case AMARANET_FUNCTION_TANH:
        return 2 * sigmoid(2 * x) - 1;
    case AMARANET_FUNCTION_HARDSIGMOID:
        x = (double)activation->alpha * x + (double)activation->beta;
        return x < 0 ? 0 : x > 1 ? 1 : x;
    default:
        return x < 0 ? 0 : x;
    }
}
