<annotation>
<filename>train00.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>14</xmin><ymin>24</ymin><xmax>43</xmax><ymax>56</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>67</xmin><ymin>6</ymin><xmax>92</xmax><ymax>35</ymax></bndbox></object>
</annotation>
