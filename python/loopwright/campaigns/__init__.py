"""Monte Carlo campaigns: one design over many sampled plants, disturbances and seeds."""

from loopwright.campaigns.campaign import Campaign
from loopwright.campaigns.draws import Case
from loopwright.campaigns.results import Results

__all__ = ["Campaign", "Case", "Results"]
