"""Settles a plan by trying it: the placement of a network does not depend on its scales."""

from amaranet.compiler.network import Network
from amaranet.compiler.partition import rules
from amaranet.compiler.partition.arithmetic import Grid
from amaranet.compiler.partition.place import place
from amaranet.compiler.partition.rules import Rule
from amaranet.compiler.quantise.insert import insert_grids
from amaranet.compiler.quantise.plan import Plan
from amaranet.compiler.quantise.weights import blank_weights


def with_made_up_scales(plan: Plan) -> Network:
    """The scales are unequal and not round, so that no function happens to be the identity."""
    grids = {name: Grid(0.3 + 0.1 * i / len(plan.cuts), 0) for i, name in enumerate(plan.cuts)}
    return insert_grids(plan, grids, blank_weights)


def settled(plan: Plan) -> Plan:
    """Moves nodes to the host until all of the others can be placed."""
    names = {node.name for node in plan.network.nodes}
    while True:
        trial = place(with_made_up_scales(plan))
        refused = {node: rule for node, rule in trial.host.items() if node.name in names and node.name not in plan.host}
        if not refused:
            return plan
        # The others may only lack a grid that the next plan, which knows of these, will give them.
        at_fault = {n.name: rule for n, rule in refused.items() if rule not in (Rule.QUANTISED, Rule.AFTER_HOST)}
        left_over = {n.name: rule if n.op in rules.HEAVY else Rule.AFTER_HOST for n, rule in refused.items()}
        plan = Plan(plan.network, plan.host | (at_fault or left_over))
