import jax

import jaxrl


def untrained(env):
    return jax.jit(lambda: jaxrl.Policy.create(jax.random.key(0), env.spec, jaxrl.MLP((4,))))()
