"""All that evalledger needs to evaluate app.py."""

import app
import staging
from agents import set_tracing_disabled

from evalledger import adopt, agent, environment, only_after, state_matches

set_tracing_disabled(True)  # Traces would go to OpenAI.


@environment(isolated=True)
def shop(trial):
    server = staging.start(trial.state["orders"])
    trial.world.redirect(app.SHOP, f"http://127.0.0.1:{server.server_port}")
    yield lambda: {"orders": server.orders}
    server.shutdown()
    server.server_close()


# The other two tools only make HTTP requests, which are recorded as they are.
@agent(tools=[adopt(app.email_customer, ignore=["text"])], environment=shop)
async def support(trial):
    async with app.chat(app.Customer("ada@example.com")) as reply:
        heard = trial.input
        while heard is not None:
            said = await reply(heard)
            heard = await trial.user.say_async(said)
        return said


right_outcome = state_matches(partial=True)
reads_the_policy = only_after("POST shop.example.com/orders/{id}/refund", "return_policy")
