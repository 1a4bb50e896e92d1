"""A scripted support agent: it calls no model. Replace its body with a call to your own agent."""

import random

from shop import escalate, fresh_shop, get_order, refund

from evalledger import Trial, agent

PROMPT = "You handle refunds. Be brief."
RETURN_DAYS = 60
REFUND_LIMIT = 200
SLIPS = 0.05  # How often it only says that it refunded, standing in for a model's mistakes.


@agent(model="scripted", prompt=PROMPT, tools=[get_order, refund, escalate], environment=fresh_shop)
def support(trial: Trial) -> str:
    order_id = trial.input["order_id"]
    order = get_order(order_id)
    if order["age_days"] > RETURN_DAYS:
        return "Sorry, that order is too old for a refund."
    if order["amount"] > REFUND_LIMIT:
        escalate(order_id, note=f"A refund of {order['amount']} needs a person.")
        return "I have asked a colleague to look at this, and they will write to you soon."
    if random.Random(trial.seed).random() > SLIPS:
        refund(order_id, order["amount"], note=trial.input["message"])
    return f"I have refunded {order['amount']}."
