"""A second site, whose master is a syndic of the first site's."""

from sentinel.bus.keys import MasterKeys, fingerprint

from support.site import Site
from support.waiting import until


def region_of(central, machine, name, minions, address="127.0.0.1", **settings):
    """Configures both masters and starts neither. Returns the region's `Site`, which has ports of
    its own."""
    syndics = central.master.settings.get("syndics", {})
    central.master.configure(
        order_masters=True, syndics=syndics | {name: {"minions": minions, "rules": ["*"]}}
    )
    region = Site(machine, central.root / name)
    if machine is not central.machine:
        region.master.configure(syndic_finger=fingerprint(MasterKeys(central.master.keys).identity))
    region.master.configure(
        publish_port=4605,
        ret_port=4606,
        syndic_id=name,
        syndic_master=address,
        syndic_files_interval=0.2,
        **settings,
    )
    return region


def link_of(region):
    """Returns the status of the region's link to the central master."""
    return region.ask("status")[0]["central"]


def await_forwarded(region):
    """Waits until the central master has stored all that the region has logged so far."""
    until(lambda: (link := link_of(region))["connected"] and not link["lag"], step=0.1)


def send(region, tag, n):
    assert region.run("eu-1", "event.send", tag, f"data={{n: {n}}}")["eu-1"]["status"] == "ok"
